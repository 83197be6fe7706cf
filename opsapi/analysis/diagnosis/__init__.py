"""Finding out why a board's tensors differ from the model's."""

from opsapi.analysis.diagnosis.examination import diagnose
from opsapi.analysis.diagnosis.report import Departure, Diagnosis, Explanation

__all__ = ["Departure", "Diagnosis", "Explanation", "diagnose"]
