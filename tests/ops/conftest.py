import pytest


@pytest.fixture
def launches(device, monkeypatch):
    """The names of the CUDA kernels that a test launches."""
    names = []
    if device == "cuda":
        from camloom.runtime.cuda import CudaKernel

        launch = CudaKernel.launch

        def noting(self, *arguments, **fields):
            names.append("_".join([self._name, *arguments[4:]]))
            launch(self, *arguments, **fields)

        monkeypatch.setattr(CudaKernel, "launch", noting)
    return names
