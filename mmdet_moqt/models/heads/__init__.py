from .moq_head import MoQHead

__all__ = ['MoQHead']
