"""Export of a trained tagger to an ONNX file, for use outside Python."""
