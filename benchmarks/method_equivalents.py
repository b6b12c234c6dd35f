"""What a user would write with OpenCV or scikit-image in place of a method; timed by methods.py.

    python benchmarks/method_equivalents.py [METHOD SOURCE TARGET [GUIDE]]

Without arguments it lists the methods and their libraries, as JSON.
"""

import json
import sys
from functools import partial

import cv2
import numpy as np
import rasterio


def dark_channel(values):
    image, window = values.astype("float32") / 1e4, np.ones((15, 15), "uint8")
    dark = cv2.erode(image.min(0), window)
    haziest = image[:, dark >= np.quantile(dark, 0.999)]
    airlight = haziest[:, haziest.sum(0).argmax(), None, None]
    rough = 1 - 0.95 * cv2.erode((image / airlight).min(0), window)
    transmission = cv2.ximgproc.guidedFilter(image.mean(0), rough, 60, 1e-3).clip(0.1)
    return ((((band - light) / transmission) + light) * 1e4 for band, light in zip(image, airlight, strict=True))


def band_wise_dark_channel(values):
    for band in values:
        image = band.astype("float32")
        dark = cv2.erode(image, np.ones((15, 15), "uint8"))
        haziest = dark[::8, ::8] >= np.quantile(dark[::8, ::8], 0.999)
        airlight = float(image[::8, ::8][haziest].mean())
        image /= airlight
        transmission = cv2.ximgproc.guidedFilter(image, 1 - dark * np.float32(0.95 / airlight), 60, 1e-3)
        image -= 1
        image /= transmission.clip(0.1, out=transmission)
        image += 1
        image *= airlight
        yield image


def equalize(values):
    from skimage.exposure import equalize_hist

    return (equalize_hist(band) * band.max() for band in values)


def clahe(values):
    return map(cv2.createCLAHE(2.0, tuple(-(-side // 256) for side in values.shape[:0:-1])).apply, values)


def match(values):
    from skimage.exposure import match_histograms

    with rasterio.open(sys.argv[4]) as guide:
        yield from (match_histograms(band, guide.read(index)) for index, band in enumerate(values, 1))


def retinex(sigmas, values):
    for band in values:
        image = band.astype("float32") + 1
        response = np.log(image) - sum(np.log(cv2.GaussianBlur(image, (0, 0), sigma)) for sigma in sigmas) / len(sigmas)
        low, high = np.percentile(response[::8, ::8], [1, 99])
        yield ((response - low) / (high - low)).clip(0, 1) * band.max()


def homomorphic(values):
    for band in values:
        image = np.log1p(band.astype("float32"))
        yield np.expm1(1.5 * image - cv2.GaussianBlur(image, (0, 0), 40) + 0.5 * image.mean())


def white_balance(values):
    return [*cv2.split(cv2.xphoto.createGrayworldWB().balanceWhite(cv2.merge(list(values[:3])))), *values[3:]]


EQUIVALENTS = {
    "physnet": ("OpenCV DCP", band_wise_dark_channel),
    "dcp": ("OpenCV DCP", band_wise_dark_channel),
    "dcp-he": ("OpenCV", dark_channel),
    "match mode=histogram": ("scikit-image", match),
    "equalize": ("scikit-image", equalize),
    "clahe": ("OpenCV", clahe),
    "ssr": ("OpenCV", partial(retinex, [80])),
    "msr": ("OpenCV", partial(retinex, [15, 80, 250])),
    "homomorphic": ("OpenCV", homomorphic),
    "white-balance": ("OpenCV", white_balance),
}

if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(json.dumps({name: library for name, (library, _) in EQUIVALENTS.items()}))
    else:
        with rasterio.open(sys.argv[2]) as source, rasterio.open(sys.argv[3], "w", **source.profile) as target:
            for number, result in enumerate(EQUIVALENTS[sys.argv[1]][1](source.read()), 1):
                target.write(result.clip(0, 65535).astype("uint16"), number)
