"""Device skeletons. Generated kernels splice their fused expressions into them as lambdas."""

from importlib.resources import files
from string import Template

BLOCK = 256  # threads in every block
PARCELS = 4  # small results that one launch of `send` carries to the host


def skeleton(name: str) -> str:
    text = files(__name__).joinpath(f"{name}.cuh").read_text().strip()
    return Template(text).substitute(BLOCK=BLOCK, PARCELS=PARCELS)
