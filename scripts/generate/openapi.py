"""The REST API's OpenAPI document: routes.yaml, with the schemas of a job."""

import copy
from itertools import combinations
from pathlib import Path

import yaml

from scripts.generate import schema
from scripts.generate.protos import Message, Oneof
from scripts.generate.text import Json


def document(job: Message, status: Message) -> Json:
    api: Json = yaml.safe_load(Path(__file__).with_name("routes.yaml").read_text())
    api["info"]["version"] = job.fields["apiVersion"].rule["equals"].split("/")[1]

    submitted: Json = {"description": job.comment} | schema.of_input(job)
    for message, part in schema.objects(job, submitted):
        part["additionalProperties"] = False
        if message.oneofs:
            part["allOf"] = [_choice(oneof) for oneof in message.oneofs]
    spec = submitted["properties"]["spec"]
    submitted["properties"]["spec"] = _reference("JobSpec")

    stored = copy.deepcopy(submitted)
    stored["description"] = "The whole Kubernetes object of a job, without its managedFields."
    stored["properties"]["status"] = _reference("JobStatus")
    metadata = stored["properties"]["metadata"]
    metadata["description"] = "Kubernetes' ObjectMeta, with uid, resourceVersion and more."
    metadata["additionalProperties"] = True

    replicas = schema.at(spec, "workers.replicas")
    schemas = api["components"]["schemas"]
    schemas["Scale"]["properties"] = {
        "workers": {key: value for key, value in replicas.items() if key != "default"}
    }
    schemas |= {
        "NewJob": submitted,
        "Job": stored,
        "JobSpec": spec,
        "JobStatus": {"description": status.comment} | schema.of_output(status),
    }
    return api


def _reference(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _choice(oneof: Oneof) -> Json:
    if oneof.required:
        return {"oneOf": [{"required": [name]} for name in oneof.members]}
    return {"not": {"anyOf": [{"required": list(pair)} for pair in combinations(oneof.members, 2)]}}
