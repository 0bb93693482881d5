import jetgauge

jets = jetgauge.read_jets(jetgauge.bundled("pythia"))  # or from_padded(X, y, weight)
training, test = jets[:8000], jets[8000:]  # slices, masks and index arrays pick jets
print(jetgauge.observables(test).describe())

model = jetgauge.train(training, training=jetgauge.Training(epochs=5), seed=0)
model.save("model.pt")

scores = jetgauge.predict(jetgauge.load_model("model.pt"), test, draws=20)
print(jetgauge.evaluate(scores["label"], scores["mu"], test.weight))
print(model.widths_converged, model.curves[-1])
