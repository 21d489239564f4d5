# deepinv needs torchvision, which imports only beside its own release of torch, so it has its own environment.
DEEPINV_VENV ?= .venv-deepinv
DEEPINV_TORCH ?= torch==2.14.1 torchvision==0.29.1

.PHONY: test-deepinv

test: test-deepinv

# The native modules do not link against torch, so the ones built in place serve here too.
test-deepinv: native $(DEEPINV_VENV)/installed
	$(DEEPINV_VENV)/bin/python -c 'import deepinv'  # or its tests would be skipped
	PYTHONPATH=$(CURDIR) $(DEEPINV_VENV)/bin/pytest tests/acceleration tests/interop

# The project's dependencies without the project, which pip would compile again.
$(DEEPINV_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEEPINV_VENV)
	$(PYTHON) -c 'import tomllib; project = tomllib.load(open("$<", "rb"))["project"]; \
		print(*project["dependencies"], *project["optional-dependencies"]["deepinv"], sep="\n")' > $(@D)/requirements.txt
	$(DEEPINV_VENV)/bin/pip install --no-compile $(DEEPINV_TORCH) hypothesis pytest -r $(@D)/requirements.txt
	touch $@
