"""What nvcc made of the kernels. `make test-machine-code` brings the tools."""

import collections
import functools
import re
import shutil
import subprocess

import pytest

from bpnp_cuda.ops import native

pytestmark = pytest.mark.skipif(
    not (native.CUDA_CORE and shutil.which("cuobjdump") and shutil.which("nvdisasm")),
    reason="needs the CUDA module, cuobjdump and nvdisasm; see `make test-machine-code`",
)
BUILT = re.findall(r"\d+", native.CUDA_CORE.module.built_for.partition("architectures")[2]) if native.CUDA_CORE else []


@functools.cache
def dump(*options):
    return subprocess.check_output(["cuobjdump", *options, native.CUDA_CORE.module.__file__], text=True)


def resources(architecture):
    listed = re.findall(r"Function (\S+):\n(.*)", dump("-arch", f"sm_{architecture}", "-res-usage"))
    return {name: {key: int(n) for key, n in re.findall(r"(\w+):(\d+)", line)} for name, line in listed}


def innermost_loop_with(opcode, sass):
    """The instructions of the shortest loop that holds every use of this one."""
    code = [(int(at, 16), op, rest) for at, op, rest in re.findall(r"/\*(\w{4,5})\*/ +(?:@\S+ )?([\w.]+)(.*?);", sass)]
    uses = [at for at, op, _ in code if op.startswith(opcode)]
    jumps = [(int(re.findall(r"0x\w+", rest)[-1], 16), at) for at, op, rest in code if op.startswith("BRA")]
    start, end = min(((a, b) for a, b in jumps if a <= min(uses) and max(uses) <= b), key=lambda ab: ab[1] - ab[0])
    return [op for at, op, _ in code if start <= at <= end]


@pytest.mark.parametrize("architecture", BUILT)
def test_no_kernel_spills(architecture):
    kernels = resources(architecture)
    assert len(kernels) == 20
    assert [name for name, used in kernels.items() if used["STACK"] or used["LOCAL"]] == []


@pytest.mark.parametrize("architecture", BUILT)
@pytest.mark.parametrize(("math", "mma"), [("Float16", "HMMA.16816.F32"), ("Tf32", "HMMA.1688.F32.TF32")])
def test_the_convolutions_inner_loop_is_on_tensor_cores(architecture, math, mma):
    (name,) = (name for name in resources(architecture) if re.search(rf"conv_layer.*{math}ELb0", name))
    loop = innermost_loop_with("HMMA", dump("-arch", f"sm_{architecture}", "-sass", "-fun", name))
    counts = collections.Counter(op.partition(".")[0] for op in loop)
    assert loop.count(mma) == counts["HMMA"] == 9 * 4 * 8  # taps × rows × tiles of columns
    assert counts["LDSM"] == 3 * (6 + 3 * 4)  # shifts × (rows + taps × pairs of tiles)
    assert counts["LDGSTS"] > 0
    assert counts["BAR"] == 1
    assert counts["LDG"] == counts["STG"] == counts["STS"] == 0
