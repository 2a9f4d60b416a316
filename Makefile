# Every target creates .venv if needed. torch_spmm/_build.py lists the variables that steer the build.
PYTHON ?= python3
# The release that the figures in docs/performance.md were measured with; any from 2.11 on works.
TORCH ?= torch==2.11.0

# The tests of convert_snn also run against these, from a folder of their own.
OLDER := snntorch==0.9.4 spikingjelly==0.0.0.0.14

VENV := .venv
READY := $(VENV)/.installed
# For ninja and for the commands that compute-sanitizer starts.
export PATH := $(abspath $(VENV))/bin:$(PATH)

CXX_FILES := $(shell find csrc examples -name '*.h' -o -name '*.cpp' -o -name '*.cuh' -o -name '*.cu')

.PHONY: build debug demo test bench sanitize sanitize-cpu lint format clean

build: $(READY)
	$(VENV)/bin/python setup.py --quiet build_ext --inplace

debug: $(READY)
	SPMM_DEBUG=1 python setup.py --quiet build_ext --inplace

demo: build
	$(VENV)/bin/python -m bench demo $(if $(FILE),"$(FILE)") $(OPTIONS)

test: build
	$(VENV)/bin/python -m pytest -q

bench: build
	$(VENV)/bin/python -m bench run csr --dtype float32 --peers torch cusparse dense \
		$(if $(MATRICES),--matrices "$(MATRICES)")

sanitize: build
	.ci/sanitize

sanitize-cpu: $(READY)
	.ci/sanitize-cpu

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/python .ci/clang_tidy.py

format: $(READY)
	$(VENV)/bin/ruff format .
	clang-format -i $(CXX_FILES)

clean:
	rm -rf build torch_spmm/_C*.so

$(READY): requirements-dev.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet "$(TORCH)" -r requirements-dev.txt
	$(VENV)/bin/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/older $(OLDER)
	echo "$(CURDIR)" > "$$($(VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/torch_spmm.pth"
	touch $@
