"""How good is a tagger, and how much does it change between samples?"""
