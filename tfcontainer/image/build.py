"""The build, from a request to a verified image."""

import functools
import platform
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host import cache, paths
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.image import base, import_check, layers, output, pack, stamps
from tfcontainer.image.formats import definition, docker, sandbox, sif
from tfcontainer.image.formats.blocks import Compression
from tfcontainer.image.layout.assemble import Layout, lay_out
from tfcontainer.image.recipe import Recipe
from tfcontainer.image.store import SegmentStore
from tfcontainer.image.verify import Verification, verify, verify_file
from tfcontainer.packages.lock import Platform
from tfcontainer.resolve import resolve
from tfcontainer.resolve.request import Request
from tfcontainer.resolve.stack import Stack
from tfcontainer.runtime import apptainer, engine
from tfcontainer.runtime.labels import Description


@dataclass(frozen=True)
class Built:
    recipe: Recipe
    verification: Verification
    was_current: bool = False


def build(request: Request) -> Built:
    """Builds and verifies an image. Whatever fails, an earlier image of that name stays intact."""
    _require_possible(request)
    with (
        paths.temporary("build") as work,
        closing(SegmentStore(work, request.compression, keep=request.keep_cache)) as store,
    ):
        # 1. Resolve: the user's files and a stack give one lock.
        recipe = _resolve(request, work)
        if earlier := stamps.find(request, recipe):
            resolve.save(recipe.resolution)
            return Built(recipe, earlier, was_current=True)
        binutils = _prepare_host(request)

        # 2. Pack: each package goes from its download to a segment.
        parts = pack.find(recipe, store)
        _warn_of_space(request, recipe, parts)
        pack.make_missing(parts, recipe, store, work)
        recipe = pack.with_built_versions(recipe, parts)

        # 3. Lay out: the segments' file tables give the image's.
        layout = lay_out(recipe, pack.files_of(parts), store, binutils=binutils, work=work)

        # 4. Write, and 5. verify, before the image takes its name.
        with _written(request, recipe, layout, work) as image:
            verification = _verify(image, recipe, layout, work, force=request.force)

    resolve.save(recipe.resolution)
    stamps.write(request, recipe, verification)
    return Built(recipe, verification)


def lock(request: Request) -> resolve.Resolution:
    """Resolves and writes the lock: only the first step of a build."""
    with paths.temporary("build") as work:
        resolution = _resolve(request, work).resolution
    resolve.save(resolution)
    return resolution


def fill_cache(stack: Stack, compression: Compression) -> None:
    """Packs what a build would, into a part of the cache that every user can read."""
    with (
        paths.temporary("build") as work,
        closing(SegmentStore(work, compression)) as store,
    ):
        apptainer.provision()
        recipe = Recipe(resolve.of_stack(stack))
        pack.make_missing(pack.find(recipe, store, share=True), recipe, store, work)
    cache.open_to_all()


def _require_possible(request: Request) -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Error(
            f"images are built on x86-64 Linux, not on {platform.machine()} {platform.system()}.",
            fix="build on such a machine, with --arch if need be, and copy the image.",
        )
    if request.base and request.arch != "x86_64":
        raise UsageError(
            "a base's libraries cannot be indexed for another processor.", fix="leave --base out."
        )
    if request.form == "docker":
        engine.client()
        if request.tag and not request.force:
            output.require_own_tag(request.tag)
    else:
        definition.require_plain_path(paths.cache())
        is_folder = request.form == "sandbox"
        output.require_replaceable(request.target, folder=is_folder, force=request.force)


def _resolve(request: Request, work: Path) -> Recipe:
    if not request.base:
        return Recipe(resolve.resolve(request, Platform.glibc))
    # The base's glibc decides which wheels will do.
    unpacked = base.unpack(request.base, work, plain_http=request.plain_http)
    resolution = resolve.resolve(request, unpacked.glibc)
    base.require_fit(unpacked, resolution.lock)
    return Recipe(resolution, unpacked)


def _prepare_host(request: Request) -> Path:
    """Makes sure of what can fail before gigabytes are fetched. Returns the folder of binutils."""
    if request.form != "docker":
        definition.require_namespaces()
    return apptainer.provision().parent


@contextmanager
def _written(request: Request, recipe: Recipe, layout: Layout, work: Path) -> Iterator[Path | str]:
    """Yields the new image's path, or its id in Docker. It takes its name if the block succeeds."""
    if request.form == "docker":
        split = layers.split(layout.files, recipe.added_owners)
        image_id = docker.write(split, layout.labels, layout.variables)
        try:
            yield image_id
        except BaseException:
            engine.remove(image_id)
            raise
        engine.tag(image_id, request.docker_tag(recipe.stack))
        return
    is_folder = request.form == "sandbox"
    with output.replacing(request.target, folder=is_folder, force=request.force) as image:
        if is_folder:
            sandbox.write(image, layout.files, layout.labels, work=work)
        else:
            sif.write(image, layout.files, layout.labels, request.compression, work=work)
        yield image


def _verify(
    image: Path | str, recipe: Recipe, layout: Layout, work: Path, *, force: bool
) -> Verification:
    asked = import_check.asked_for(recipe.resolution.requirements, recipe.lock)
    if isinstance(image, Path):
        return verify_file(image, work=work, imports=asked, force=force)
    if not recipe.is_native:
        return Verification([])
    execute = functools.partial(engine.execute, image)
    return verify(execute, Description(layout.labels), asked, force=force)


def _warn_of_space(request: Request, recipe: Recipe, parts: list[pack.Part]) -> None:
    """Warns if a disk looks too small, by the sizes of the largest stacks in GB."""
    unpacked, packed = (6.5, 3.7) if recipe.stack.gpu else (2.0, 0.6)
    in_output = {"sif": packed, "sandbox": unpacked, "docker": 0}[request.form]
    # Segments that are not kept are freed as a SIF is written.
    is_freed = request.form == "sif" and not request.keep_cache
    in_cache = packed * pack.missing_share(parts) * (0.5 if is_freed else 1)
    output.warn_of_space({paths.cache(): in_cache, request.target: in_output})
