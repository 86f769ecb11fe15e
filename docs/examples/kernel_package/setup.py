"""Builds a plain shared library, and a wheel whose tag names no Python version."""

import os

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

import ndport


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname):
        return os.path.join(*fullname.split(".")) + ".so"


class AnyPythonWheel(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


library = Extension(
    "axpy_kernels.libaxpy",
    sources=["axpy.c"],
    include_dirs=[ndport.get_include()],
    extra_compile_args=["-O3", "-fvisibility=hidden"],
)

setup(ext_modules=[library], cmdclass={"build_ext": BuildLibrary, "bdist_wheel": AnyPythonWheel})
