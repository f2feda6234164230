"""Warp kernels. Nothing here imports torch.

Every kernel takes ``first`` as its first argument and adds it to its leading thread index, so that the CPU can
split one launch over its cores. A kernel writes only to what its leading index owns.
"""
