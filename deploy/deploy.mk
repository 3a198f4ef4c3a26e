# Building and deploying: see docs/deploy.md.
RDS_CA := layers/core/sendledger/db/rds-ca.pem
RDS_CA_URL ?= https://truststore.pki.rds.amazonaws.com/global/global-bundle.pem
WITH_LAMBDA_PYTHON := PATH="$(CURDIR)/$(dir $(LAMBDA_PYTHON)):$$PATH"

.PHONY: rds-ca build deploy

rds-ca: $(LOCAL) ## Refresh the bundled certificate authorities of RDS
	@$(BIN)/python deploy/refresh_rds_ca.py $(RDS_CA_URL) $(RDS_CA)

build: $(SAM) $(LAMBDA_PYTHON) ## Check and build the stack
	$(SAM) validate --lint
	$(WITH_LAMBDA_PYTHON) $(SAM) build

deploy: ## Refresh the CA file, build and deploy: make deploy ENV=staging
	$(if $(filter development staging production,$(ENV)),,$(error Set ENV to development, staging or production))
	@$(MAKE) --no-print-directory rds-ca
	@$(MAKE) --no-print-directory build
	$(SAM) deploy --config-env $(ENV) $(ARGS)
