"""The containers of Kubernetes workloads, and the services of GitHub Actions jobs."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

from pytest_walshadow.check.configuration import Configuration, Reading
from pytest_walshadow.check.readers.commands import Word, split_as_shell
from pytest_walshadow.check.readers.conf import InlineConf
from pytest_walshadow.check.readers.containers import Container, read_container, server_commands
from pytest_walshadow.check.readers.documents import YamlFile, YamlNode, read_neighbour
from pytest_walshadow.check.search import listed
from pytest_walshadow.check.source import Files, hide

_MAX_NEIGHBOURS = 200


def read_workflow(file: YamlFile, document: YamlNode, reading: Reading) -> Iterator[Configuration]:
    """The runner puts `options`, `image` and `command` on the command line of `docker create`."""

    def words(node: YamlNode) -> list[Word]:
        return split_as_shell(Word(node.text.replace("\n", " "), file, node), {})[0]

    for job, definition in document["jobs"].pairs:
        for key, service in definition["services"].pairs:
            environment = {name.text: Word(v.text, file, v) for name, v in service["env"].pairs}
            for option, word in pairwise(words(service["options"])):
                if option.text in ("-e", "--env"):
                    name, _, value = word.text.partition("=")
                    environment[name] = word._replace(text=value)
            image = words(service["image"] or service)
            container = Container(
                kind="github",
                name=f"{job.text}/{key.text}",
                image=image[0].text if image else "",
                words=words(service["entrypoint"]) + image[1:] + words(service["command"]),
                has_entrypoint=bool(service["entrypoint"].text),
                environment=environment,
                mounts={},
                place=file.place(key.start),
            )
            yield from read_container(container, reading)


def read_workload(file: YamlFile, resource: YamlNode, reading: Reading) -> Iterator[Configuration]:
    """The postgres containers of a Pod, or of a resource that has a template for one."""
    spec = resource.at("spec.jobTemplate.spec") or resource["spec"]
    pod = spec.at("template.spec") or spec
    volumes = {
        volume["name"].text: [each["configMap"] for each in volume.at("projected.sources").items]
        or [volume["configMap"]]
        for volume in pod["volumes"].items
    }
    for node in (*pod["initContainers"].items, *pod["containers"].items):
        environment: dict[str, Word] = {}
        for each in node["env"].items:
            value = _word(file, each["value"], environment)
            environment[each["name"].text] = (
                value if each["value"] else value._replace(text=hide("?"))
            )
        container = Container(
            kind="kubernetes",
            name=f"{resource.at('metadata.name').text}/{node['name'].text}",
            image=node["image"].text,
            words=[_word(file, n, environment) for n in node["command"].items + node["args"].items],
            has_entrypoint=bool(node["command"].items),
            environment=environment,
            mounts={},
            place=file.place(node.start),
            has_more_variables=bool(node["envFrom"]),
        )
        for mount in node["volumeMounts"].items if server_commands(container) else ():
            for volume in filter(None, volumes.get(mount["name"].text, ())):
                data = _config_maps(file, reading.files).get(volume["name"].text, {})
                container.mounts.update(_projected(mount, volume, data))
        yield from read_container(container, reading)


def _word(file: YamlFile, node: YamlNode, environment: Mapping[str, Word]) -> Word:
    """A scalar with each $(NAME) filled in, as far as the container's own variables go."""

    def expanded(match: re.Match[str]) -> str:
        known = environment.get(match[1])
        return known.text if known and len(known.text) < 1000 else hide(match[0])

    return Word(re.sub(r"(?<!\$)\$\((\w+)\)", expanded, node.text, count=100), file, node)


def _projected(
    mount: YamlNode, volume: YamlNode, data: Mapping[str, InlineConf]
) -> Iterator[tuple[str, InlineConf]]:
    paths = {item["key"].text: item["path"].text for item in volume["items"].items}
    target, only = mount["mountPath"].text, mount["subPath"].text
    for key, conf in data.items():
        path = paths.get(key) if paths else key
        if path and not only:
            yield posixpath.join(target, path), conf
        elif path == only:
            yield target, conf


def resources(file: YamlFile) -> Iterator[YamlNode]:
    for document in file.documents:
        yield from document["items"].items if document["kind"].text == "List" else [document]


@lru_cache(maxsize=1)
def _config_maps(file: YamlFile, files: Files) -> dict[str, dict[str, InlineConf]]:
    """The ConfigMaps by name: those of this file, and else those of the files beside it."""
    beside = listed(os.path.dirname(file.path), r".*\.ya?ml") if os.path.isfile(file.path) else []
    others = [read_neighbour(path, files, b"ConfigMap") for path in beside[:_MAX_NEIGHBOURS]]
    return {
        resource.at("metadata.name").text: {
            key.text: each.inline_conf(value) for key, value in resource["data"].pairs
        }
        for each in filter(None, [*reversed(others), file])
        for resource in resources(each)
        if resource["kind"].text == "ConfigMap"
    }
