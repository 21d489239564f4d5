"""Speed, memory and safety of `bpnp deblur` on made-up files: python -m benchmarks.batch CHECK... (Linux)"""

import argparse
import multiprocessing
import os
import resource
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import numpy as np
import skimage.data
import tifffile
from scipy import ndimage

import bpnp_cuda as bpnp
from bpnp_cuda.batch import deblur_files

PSF = "gaussian:1.6"
CLOCKS = ("elapsed", "processor")
RNG = np.random.default_rng(0)
SCENE = ndimage.gaussian_filter(skimage.data.astronaut() / np.float32(255), 1.6, axes=(0, 1))
# A child's own peak: `ru_maxrss` would start from its parent's.
MEASURED = """
import atexit, re
atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]))
from bpnp_cuda.cli import main
main()
"""


def picture(height: int, width: int, dtype: str = "uint8", colour: bool = True) -> np.ndarray:
    rows, columns = (abs((RNG.integers(512) + np.arange(length)) % 1022 - 511) for length in (height, width))
    scene = SCENE[rows][:, columns, slice(None) if colour else 1]
    scene += 0.01 * RNG.standard_normal(scene.shape, np.float32)
    return (scene.clip(0, 1) * {"uint8": 255, "uint16": 40000, "float32": 1}[dtype]).astype(dtype, order="C")


def write_mixed(folder: Path, count: int, sizes: list[tuple[int, int]]) -> list[np.ndarray]:
    kinds = [("png", "uint8"), ("png", "uint16"), ("tif", "uint8"), ("tif", "uint16"), ("tif", "float32")]
    folder.mkdir()
    images = []
    for number in range(count):
        suffix, dtype = kinds[number % len(kinds)]
        images.append(image := picture(*sizes[RNG.integers(len(sizes))], dtype, colour=number % 3 > 0))
        if suffix == "png":
            imagecodecs.imwrite(folder / f"{number}.png", image, level=1)
        else:
            tifffile.imwrite(folder / f"{number}.tif", image, compression="zlib" if number % 2 else None)
    return images


def deblur_all(inputs: Path | list[Path], output: Path) -> None:
    failures = deblur_files(inputs, PSF, output).failures
    assert not failures, failures[0]


def clocks() -> np.ndarray:
    """Elapsed seconds, and the processor's for this process and its children."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def timed(run: Callable[[], object]) -> np.ndarray:
    start = clocks()
    run()
    return clocks() - start


def command(source: Path, output: Path, psf: str = PSF, cap: int | None = None) -> tuple[float, float, list[str]]:
    """The seconds, the peak megabytes and the lines of one whole command, in `cap` bytes of address space."""
    arguments = [sys.executable, "-c", MEASURED, "deblur", str(source), "--psf", psf, "-o", str(output)]
    limit = None if cap is None else lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    start = time.perf_counter()
    done = subprocess.run(arguments, capture_output=True, text=True, preexec_fn=limit)
    *lines, peak = (done.stderr + done.stdout).splitlines()
    return time.perf_counter() - start, int(peak) * 1024 / 1e6, lines


def throughput(work: Path) -> None:
    """200 mixed files, against the solver on the same pictures in memory, one by one or in batches."""
    images = write_mixed(work / "in", 200, [(96, 128), (128, 128), (161, 241), (192, 256)])
    groups: dict[object, list[np.ndarray]] = {}
    for image in images:
        groups.setdefault((image.shape, image.dtype), []).append(image)
    batches = [np.stack(group) for group in groups.values()]
    deblurrer = bpnp.Deblurrer(bpnp.psf.parse(PSF))
    deblur_all([work / "in" / "0.png", work / "in" / "1.png"], work / "warm")
    print(f"{sum(image.shape[0] * image.shape[1] for image in images) / 1e6:.1f} megapixels")
    singly = timed(lambda: [deblurrer(image).shape for image in images])
    files = timed(lambda: deblur_all(work / "in", work / "out"))
    batched = timed(lambda: [deblurrer(batch).shape for batch in batches])
    for clock, one, all_, ours in zip(CLOCKS, singly, batched, files, strict=True):
        print(f"{clock} seconds: solver {one:.1f} one by one, {all_:.1f} in batches; files {ours:.1f}", end="; ")
        print(f"{min(one, all_) / ours:.0%} of the faster")


def large(work: Path) -> None:
    """A 48-megapixel RGB file, against one of a megapixel."""
    tifffile.imwrite(work / "small.tif", picture(1000, 1000))
    tifffile.imwrite(work / "large.tif", picture(6000, 8000))

    def small(output: str) -> np.ndarray:
        return timed(lambda: deblur_all(work / "small.tif", work / output))

    small("warm")
    before, start = small("before"), clocks()
    _, peak, lines = command(work / "large.tif", work / "out")
    big, little = (clocks() - start) / 48, (before + small("after")) / 2
    print(lines[-1].partition(" Report")[0])
    print(f"peak {peak:.0f} MB")
    for clock, ours, theirs in zip(CLOCKS, big, little, strict=True):
        print(f"{clock} seconds a megapixel: {ours:.2f}, against {theirs:.2f} for the small file: {ours / theirs:.2f}×")


def kills(work: Path) -> None:
    """20 kills at random moments, each followed by a resume."""
    write_mixed(work / "in", 150, [(48, width) for width in range(40, 50)])
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "bpnp_cuda.deblurrer"])  # or most kills would land in torch's import

    def start(output: str) -> multiprocessing.process.BaseProcess:
        process = context.Process(target=deblur_all, args=(work / "in", work / output))
        process.start()
        return process

    def outputs(folder: str) -> dict[str, tuple[bytes, int]]:
        files = (path for path in (work / folder).glob("*") if path.name not in (".bpnp", "bpnp-report.html"))
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    start("clean").join()
    clean = outputs("clean")
    assert len(clean) == 150
    counts: list[int] = []
    finished: dict[str, tuple[bytes, int]] = {}
    while len(counts) < 20:
        process, goal = start("out"), len(finished) + RNG.integers(8)
        while process.is_alive() and len(list(work.glob("out/[0-9]*"))) < goal:
            time.sleep(0.01)
        time.sleep(RNG.uniform(0, 0.2))
        process.kill()
        process.join()
        now = outputs("out")
        assert all(content == clean[name][0] for name, (content, _) in now.items()), "a partial or different file"
        assert finished.items() <= now.items(), "a finished file was touched"
        finished = now
        if process.exitcode == 0:  # it beat the kill, so begin again
            assert now.keys() == clean.keys()
            shutil.rmtree(work / "out")
            finished = {}
        else:
            assert process.exitcode == -signal.SIGKILL
            counts.append(len(now))
    start("out").join()
    now = outputs("out")
    assert finished.items() <= now.items() and not list(work.rglob("*.part"))
    assert {name: now[name][0] for name in now} == {name: clean[name][0] for name in clean}
    print(f"the same bytes as a clean run; files finished at each kill: {counts}")


def many(work: Path) -> None:
    """Memory over 5,000 and 100,000 tiny files, and a resume with nothing to do."""
    for count in (5_000, 100_000):
        source, output = work / f"in{count}", work / f"out{count}"
        source.mkdir()
        for number in range(count):
            (source / f"{number}.png").write_bytes(imagecodecs.png_encode(picture(8, 8, colour=False)))
        for what in ("run", "resume"):
            seconds, peak, lines = command(source, output, "box:3")
            print(f"{count:,} files, {what}: {seconds:.1f} s, {peak:.0f} MB; {lines[-1].partition(' Report')[0]}")


def bad(work: Path) -> None:
    """Cut, empty and mislabelled files, and headers that claim 10¹² pixels, in 3 GB of address space."""
    source, image = work / "in", picture(64, 64)
    source.mkdir()
    for suffix in ("png", "tif", "jpg", "npy"):
        good = source / f"good-{suffix}.{suffix}"
        np.save(good, image) if suffix == "npy" else imagecodecs.imwrite(good, image)
        content = good.read_bytes()
        (source / f"cut-{suffix}.{suffix}").write_bytes(content[: len(content) // 2])
        (source / f"empty-{suffix}.{suffix}").touch()
    shutil.copy(source / "good-jpg.jpg", source / "mislabelled.png")
    png = (source / "good-png.png").read_bytes()
    (source / "huge.png").write_bytes(png[:16] + struct.pack(">II", 10**6, 10**6) + png[24:])
    with tifffile.TiffFile(shutil.copy(source / "good-tif.tif", source / "huge.tif"), mode="r+") as file:
        for name in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[name].overwrite(10**6, dtype="I")
    seconds, peak, lines = command(source, work / "out", cap=3 * 10**9)
    print("\n".join(lines).replace(f"{work}/", ""), f"{seconds:.1f} s, {peak:.0f} MB", sep="\n")


def main() -> None:
    checks = {check.__name__: check for check in (throughput, large, kills, many, bad)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=checks)
    for name in parser.parse_args().checks:
        print(f"{name}: {checks[name].__doc__}")
        with tempfile.TemporaryDirectory() as work:
            checks[name](Path(work))


if __name__ == "__main__":
    main()
