from elman.analysis.size import size as size
from elman.analysis.trip import trip as trip
