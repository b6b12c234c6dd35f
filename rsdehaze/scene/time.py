"""When a scene was taken, from its tags or its name."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath

from rsdehaze.scene.header import Header

# In order of trust. TIFFTAG_DATETIME is left out, since it mostly says when a file was written.
DATE_TAGS = (
    "PRODUCT_START_TIME", "DATE_ACQUIRED", "ACQUISITION_DATE", "ACQUISITIONDATETIME", "ACQUISITION_TIME",
    "SENSING_TIME", "DATETIME", "DATE", "EXIF_DATETIMEORIGINAL",
)  # fmt: skip
_YEAR = r"(?:19[789]\d|20\d\d)"
# 2024-08-30T10:05:59, 20240830, and 2024243 as HLS, MODIS and old Landsat count the days of a year.
_FORMS = (
    (rf"(?<!\d)({_YEAR})[-_.:]?(\d\d)[-_.:]?(\d\d)(?:T| )(\d\d):?(\d\d):?(\d\d)", "%Y %m %d %H %M %S"),
    (rf"(?<!\d)({_YEAR})[-_.:]?(\d\d)[-_.:]?(\d\d)(?:\d{{6}})?(?!\d)", "%Y %m %d"),
    (rf"(?:(?<!\d)|(?<=L[COTE]\d{{7}}))({_YEAR})(\d{{3}})(?!\d)", "%Y %j"),
)


def acquired(header: Header) -> datetime | None:
    """From product metadata or tags, else the first date in the name of the file or, failing that, of its folder."""
    tags = {
        key.upper(): value for domain in ("IMAGERY", "ENVI", "") for key, value in header.tags.get(domain, {}).items()
    }
    path = PurePath(header.name)
    for text in (
        *(tags.get(key, "") for key in DATE_TAGS),
        *(PurePath(file).name for file in (header.name, *header.files[:1])),
        path.parent.name,
    ):
        found = []
        for pattern, form in _FORMS:
            for match in re.finditer(pattern, text):
                with suppress(ValueError):
                    found.append((match.start(), datetime.strptime(" ".join(match.groups()), form)))
        if found:
            return min(found, key=lambda one: one[0])[1]
    return None
