"""Speed, memory, parameters and FLOPs of configs, side by side with stock Mask2Former."""

from .run import PEER, model_costs, run_benchmark
from .table import print_report
from .workloads import TASKS, Settings

__all__ = ['PEER', 'TASKS', 'Settings', 'model_costs', 'print_report', 'run_benchmark']
