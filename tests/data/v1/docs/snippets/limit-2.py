from jetgauge.training.generative import load_surrogate

pair = load_surrogate("results/demo/limit/surrogates/samples/pythia/model.pt")
for jets, log_likelihood in pair.sample(per_class=1000, seed=1):  # (2, J), under labels 0 and 1
    print(len(jets), (log_likelihood[1] - log_likelihood[0]).mean())
