"""A place's other dates: choosing them, the clear reference that they give, filling from them, and mosaics."""
