"""Prints the CloudFormation that SAM makes of a template. Runs on the SAM CLI's Python."""

import json
import sys
from pathlib import Path

from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

template = yaml_parse(Path(sys.argv[1]).read_text())
for resource in template["Resources"].values():
    properties = resource.get("Properties", {})
    for folder in properties.keys() & {"CodeUri", "ContentUri"}:
        properties[folder] = f"s3://uploads/{properties[folder]}"  # as `sam deploy` does
json.dump(Translator({}, Parser()).translate(template, {}), sys.stdout)
