"""DICOM and tables in; SR, SEG and captures out."""
