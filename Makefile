PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
READY := .venv/.installed
PEERS := .peers

.PHONY: install demo test lint bench registers

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/wrender demo

test: $(READY)
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p wrender

# The peers get a folder of their own, so that the tests never see them.
$(PEERS)/.installed: benchmarks/peers.txt | $(READY)
	rm -rf $(PEERS)
	$(BIN)/python -m pip install --no-deps --target $(PEERS) --requirement $<
	touch $@

bench: $(READY) $(PEERS)/.installed
	PYTHONPATH=$(CURDIR):$(abspath $(PEERS)) $(BIN)/python benchmarks/bench.py $(ARGS)

registers: $(READY)
	$(BIN)/python benchmarks/registers.py $(ARGS)
