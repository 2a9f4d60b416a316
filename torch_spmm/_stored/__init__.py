"""What files hold now, and the migrations from each released format.

Format 1 is the only released one. `state_dicts`, `pickles` and `operators` describe it, and
`spiking` and `spiking_pickles` migrate the converted spiking models that it stored.
"""
