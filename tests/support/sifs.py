"""Changes to a SIF, as damage or another builder would leave it."""

from tfcontainer.runtime import parts, sif


def set_arch(path, arch):
    with open(path, "r+b") as file:
        image = sif.Sif(file)
        file.seek(0)
        file.write(sif.head(image.objects, arch=arch, image_id=image.id, time=0))


def parts_of(path):
    with open(path, "rb") as file:
        return parts.read(sif.Sif(file))


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def set_list(path, encoded):
    """Gives the image another list of parts, which is no longer, and the id that goes with it."""
    with open(path, "rb") as file:
        image = sif.Sif(file)
    (place,) = (each for each in image.objects if each.name == parts.NAME)
    assert len(encoded) <= place.size
    encoded = encoded.ljust(place.size)
    overwrite(path, place.offset, encoded)
    head = sif.head(image.objects, arch=image.arch, image_id=parts.image_id(encoded), time=0)
    overwrite(path, 0, head)
