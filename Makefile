PYTHON ?= python3
PRESET ?= paper
ENGINE ?= torch
OUT ?= runs/$(PRESET)
# The databases that `make lmdb` writes.
PACKED := data

quote = '$(subst ','\'',$(1))'
# $(call flag,--name,VARIABLE) gives the flag only if the variable is set.
flag = $(if $(value $(2)),$(1) $(call quote,$(value $(2))))
need = $(if $(value $(1)),,$(error $(1) is needed, as in: make $@ $(1)=folder))

BIN := .venv/bin
PLACESVGG := $(BIN)/placesvgg
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
DEPTHS := 11 13 16 19
MODEL = --model $(call quote,$(OUT)/models/vgg$*/deploy.prototxt) \
	--weights $(call quote,$(OUT)/models/vgg$*/weights.caffemodel) --engine $(ENGINE)

.PHONY: help install demo test lint models lmdb caffe bench \
	$(foreach job,vgg evaluate-vgg transfer-vgg,$(addprefix $(job),$(DEPTHS)))

help:
	@echo "make install                  install into .venv"
	@echo "make demo [DATA=folder]       the small preset, on drawn scenes or on your photographs"
	@echo "make test, make lint          the tests; ruff and mypy"
	@echo "make models                   regenerate models/ and solvers/"
	@echo "make lmdb DATA=folder         pack a data set into $(PACKED)/"
	@echo "make vgg16 [DATA=folder]      train and evaluate one model; also vgg11, vgg13, vgg19"
	@echo "make evaluate-vgg16 [DATA=]   ten views on the validation set, or on DATA"
	@echo "make transfer-vgg16 DATA=     fc6 and an SVM on MIT67, SUN397 or train/ and test/"
	@echo "make caffe                    install BVLC Caffe for the CPU into .caffe"
	@echo "make bench [DATA=] [JOBS=]    time each job beside its peers, into docs/performance.md"
	@echo "Also: PRESET=small ENGINE=caffe GPUS=4 OUT=folder TRANSFER=folder DRY_RUN=1 ARGS='flags'"

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv; PyTorch makes this take a minute or more."
	$(INSTALL) -e '.[dev]'
	@$(INSTALL) --only-binary plyvel -e '.[leveldb]' 2>/dev/null \
		|| echo "LevelDB is left out: plyvel has no wheel for this Python."
	@touch $@

demo: install
	$(PLACESVGG) demo $(call flag,--data,DATA) --engine $(ENGINE) \
		$(if $(filter command line,$(origin OUT)),$(call flag,--out,OUT)) $(ARGS)

test: install
	$(BIN)/python -m pytest -q -n 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

models: install
	$(PLACESVGG) generate $(ARGS)

lmdb: install
	$(call need,DATA)
	PATH="$(CURDIR)/$(BIN):$$PATH" data_prep/pack_dataset.sh $(call quote,$(value DATA)) $(PACKED) \
		$(if $(filter small,$(PRESET)),--size 72) $(ARGS)

$(addprefix vgg,$(DEPTHS)): vgg%: install
	$(PLACESVGG) reproduce --depth $* --preset $(PRESET) --engine $(ENGINE) \
		--data $(call quote,$(or $(value DATA),$(PACKED))) --out $(call quote,$(OUT)) \
		$(call flag,--gpus,GPUS) $(call flag,--transfer,TRANSFER) $(if $(DRY_RUN),--dry-run) $(ARGS)

$(addprefix evaluate-vgg,$(DEPTHS)): evaluate-vgg%: install
	$(PLACESVGG) evaluate $(MODEL) --data $(call quote,$(or $(value DATA),$(OUT)/data/val_lmdb)) $(ARGS)

$(addprefix transfer-vgg,$(DEPTHS)): transfer-vgg%: install
	$(call need,DATA)
	$(PLACESVGG) transfer $(MODEL) $(call flag,--data,DATA) $(ARGS)

caffe: .caffe/bin/caffe

.caffe/bin/caffe:
	tools/install_caffe.sh .caffe

bench: install caffe
	$(INSTALL) -e '.[bench]'
	$(BIN)/python -m benchmarks $(call flag,--data,DATA) $(JOBS) $(ARGS)
