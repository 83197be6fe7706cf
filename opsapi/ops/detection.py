"""Post-processing of object detection."""

__all__: list[str] = []
