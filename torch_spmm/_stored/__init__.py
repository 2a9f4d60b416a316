"""What files hold now, and the migrations from each released format.

`state_dicts`, `matrices`, `pickles` and `operators` describe format 2 and read format 1. `spiking`
and `spiking_pickles` migrate the converted spiking models that format 1 stored. `converted` has
the functions that pickles of converted models name.
"""
