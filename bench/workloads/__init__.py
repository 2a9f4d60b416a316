"""A module for each family of operators. Importing this package registers all of their ops."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_family.name}", __name__)
