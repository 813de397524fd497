from setuptools import setup

from asrkit import ops

setup(**ops.setup_arguments("first_word._ops", ["fade.cc"]))
