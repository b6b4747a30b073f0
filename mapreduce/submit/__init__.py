"""The submitter's side: from a `Job` class or a Streaming command to a submission on an engine."""
