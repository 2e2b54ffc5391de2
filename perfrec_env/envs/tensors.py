"""The rewards and end flags of a vector env with `device=`."""

from typing import Any, SupportsIndex

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


class NumpyReadable(Tensor):
    """A tensor that NumPy's functions read as an array, since Gymnasium's wrappers compute with them.

    Their results are arrays. Those of PyTorch's operations are plain tensors, and so are copies.
    """

    __torch_function__ = torch.nn.Parameter.__torch_function__  # Results are plain tensors.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.numpy(force=True), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.numpy(force=True), (args, kwargs))
        return function(*args, **kwargs)

    def __getitem__(self, index: Any) -> Tensor:
        return super().__getitem__(index).as_subclass(NumpyReadable)

    def __rsub__(self, other: Any) -> Tensor:
        """Allow `1 - terminated`, which NumPy accepts for booleans and PyTorch does not."""
        return torch.rsub(self.long() if self.dtype == torch.bool else self, other).as_subclass(NumpyReadable)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.detach().__reduce_ex__(protocol)
