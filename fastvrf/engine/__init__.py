"""What operators and backends share: checks, passes, chunking, autograd and ``torch.library``.

It imports neither. Each enters itself in a table: ``operator.OPERATORS`` or ``selection.BACKENDS``.
"""
