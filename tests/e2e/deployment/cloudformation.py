"""Works out what CloudFormation would make of a translated template: its rules, conditions and references."""

import re

ACCOUNT, REGION = "123456789012", "us-east-1"
NO_VALUE = object()


class Refused(Exception):
    """CloudFormation would stop before changing anything."""


class Plan:
    """`name_of(logical_id, attribute)` supplies what only AWS knows: ARNs, URLs and generated names."""

    def __init__(self, template, stack_name, parameters, name_of=None):
        self.template = template
        self.name_of = name_of or (lambda logical_id, attribute: f"<{'.'.join(filter(None, [logical_id, attribute]))}>")
        self.values = {
            "AWS::StackName": stack_name,
            "AWS::AccountId": ACCOUNT,
            "AWS::Region": REGION,
            "AWS::Partition": "aws",
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::NoValue": NO_VALUE,
        }
        if unknown := parameters.keys() - template["Parameters"].keys():
            raise Refused(f"no such parameter: {unknown}")
        for name, declared in template["Parameters"].items():
            self.values[name] = _parameter(name, declared, parameters.get(name, declared.get("Default")))
        for rule in template["Rules"].values():
            if self.resolve(rule.get("RuleCondition", True)):
                for assertion in rule["Assertions"]:
                    if not self.resolve(assertion["Assert"]):
                        raise Refused(assertion["AssertDescription"])
        self.resources = self._those_that_exist("Resources")

    def properties(self, logical_id):
        return self.resolve(self.resources[logical_id].get("Properties", {}))

    def of_type(self, kind):
        return {name: self.properties(name) for name, resource in self.resources.items() if resource["Type"] == kind}

    def outputs(self):
        return {name: self.resolve(output["Value"]) for name, output in self._those_that_exist("Outputs").items()}

    def _those_that_exist(self, section):
        items = self.template[section].items()
        return {name: item for name, item in items if "Condition" not in item or self._holds(item["Condition"])}

    def _holds(self, condition):
        return self.resolve(self.template["Conditions"][condition])

    def _reference(self, name):
        if name in self.values:
            return self.values[name]
        logical_id, _, attribute = name.partition(".")
        assert logical_id in self.resources, f"{logical_id} does not exist with these parameters"
        return self.name_of(logical_id, attribute)

    def resolve(self, node):
        match node:
            case list():
                return [value for item in node if (value := self.resolve(item)) is not NO_VALUE]
            case {"Ref": name}:
                return self._reference(name)
            case {"Fn::GetAtt": path}:
                return self._reference(path if isinstance(path, str) else ".".join(path))
            case {"Condition": str(name)}:
                return self._holds(name)
            case {"Fn::If": [condition, then, otherwise]}:
                return self.resolve(then if self._holds(condition) else otherwise)
            case {"Fn::Sub": given}:
                text, own = (given, {}) if isinstance(given, str) else (given[0], self.resolve(given[1]))
                return re.sub(r"\$\{(.+?)\}", lambda m: own[m[1]] if m[1] in own else self._reference(m[1]), text)
            case dict() if len(node) == 1 and (name := next(iter(node))).startswith("Fn::"):
                return _FUNCTIONS[name](*self.resolve(node[name]))
            case dict():
                return {key: value for key, item in node.items() if (value := self.resolve(item)) is not NO_VALUE}
        return node


_FUNCTIONS = {
    "Fn::Equals": lambda one, other: str(one) == str(other),
    "Fn::Not": lambda value: not value,
    "Fn::And": lambda *values: all(values),
    "Fn::Or": lambda *values: any(values),
    "Fn::Join": lambda separator, items: separator.join(items),
    "Fn::Split": lambda separator, text: text.split(separator),
    "Fn::Select": lambda place, items: items[place],
}


def _parameter(name, declared, given):
    value = str(given)
    allowed = map(str, declared.get("AllowedValues", [value]))
    if given is None or value not in allowed or not re.fullmatch(declared.get("AllowedPattern", ".*"), value):
        raise Refused(f"{name} is missing or not allowed")
    return value.split(",") if declared["Type"].startswith("List<") else value
