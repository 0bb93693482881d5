import onnxruntime

session = onnxruntime.InferenceSession("tagger.onnx")
mu, sigma = session.run(None, {"features": features, "mask": mask})
