"""Other DICOM nodes: what they send, what they get, and what they are promised."""
