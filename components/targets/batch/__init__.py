"""The target `batch`: a Cloud Batch job with one task on each VM."""
