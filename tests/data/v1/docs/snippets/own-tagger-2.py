rows = self.embed(batch.features)
jets = batch.by_length(lambda group: group.mean(self.encoder(group.pad(rows), group.mask)))
