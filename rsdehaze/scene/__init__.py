"""Files as lazy scenes with bands, radiometry and a validity mask; and the writer. No torch here."""
