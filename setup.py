"""Builds the native modules with CMake and ninja. CMake decides which ones this machine can build."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        build = Path(self.build_temp).resolve()
        package = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parent
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": package,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        arguments = [f"-D{name}={value}" for name, value in options.items()]
        arguments += shlex.split(os.environ.get("CMAKE_ARGS", ""))
        # --fresh, because each isolated build has its tools in another folder.
        subprocess.run(
            ["cmake", "--fresh", "-GNinja", "-S", Path(__file__).parent, "-B", build, *arguments], check=True
        )
        subprocess.run(["cmake", "--build", build], check=True)


setup(
    ext_modules=[Extension(f"bpnp_cuda.{name}", sources=[], optional=True) for name in ("_cpu", "_cuda")],
    cmdclass={"build_ext": CMakeBuild},
)
