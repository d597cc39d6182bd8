"""The steps that feature files are written in, and the clusters that they can run on."""
