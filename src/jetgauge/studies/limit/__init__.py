"""How far is a tagger from the optimum?"""
