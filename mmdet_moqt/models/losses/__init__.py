from .assigner import LayerwiseHungarianAssigner
from .criterion import SetCriterion

__all__ = ['LayerwiseHungarianAssigner', 'SetCriterion']
