"""One pipeline on many GPUs or machines. Ray places the workers, carries the calls, and says who has died."""

from camloom.cluster.runner import ClusterRunner

__all__ = ["ClusterRunner"]
