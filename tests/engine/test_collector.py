"""What is cached stays out of the cycle collector's way, and is still freed."""

import bisect
import gc
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import constrain
from constrain.automata import concat, literal
from constrain.cfg.lexer.scanner import Scanner
from constrain.cfg.parser.earley import EarleySet
from constrain.cfg.parser.masks import Summary
from constrain.cfg.parser.places import Place
from constrain.engine.compiled import dfa_of
from constrain.untracked import UntrackedTable, untracked
from support.workloads import MAKERS, new_vocabulary, walk


class Thing:
    pass


def collect():
    """What an untracked object refers to is found to be garbage one pass after that object is freed."""
    for _ in range(3):
        gc.collect()


def instances():
    """Each holds a reference to its class."""
    return [sys.getrefcount(kind) for kind in (Place, EarleySet, Summary, Scanner)]


def test_containers_are_untracked_throughout_and_the_instances_in_them_are_left_alone():
    thing = Thing()
    key, listed = (thing, 1), [thing]
    nested = untracked((frozenset([key]), {(2, thing): listed}, b"", np.zeros(1), None))
    assert not any(map(gc.is_tracked, [nested, *nested, key, *nested[1], listed]))
    assert gc.is_tracked(thing)


def test_a_table_stays_untracked_and_frees_what_it_drops():
    table, thing = UntrackedTable(), Thing()
    table[1], table[key := (Thing(), 2)] = thing, (thing,)
    assert not any(map(gc.is_tracked, [table, key, *table.values()]))
    reference = weakref.ref(thing)
    del thing
    table.clear()
    assert reference() is None


def test_a_very_long_chain_is_freed_without_filling_the_stack():
    chain = last = untracked(Thing())
    last = weakref.ref(last)
    for _ in range(500_000):
        chain = untracked((chain,))
    del chain
    assert last() is None


def test_a_term_goes_with_its_last_user():
    term = concat(literal("only here"), literal("!"))
    assert not gc.is_tracked(term)
    reference = weakref.ref(term)
    del term
    assert reference() is None


@pytest.mark.parametrize("name", MAKERS)
def test_all_that_a_vocabulary_has_cached_goes_with_it(name):
    collect()
    before, vocabulary = instances(), new_vocabulary()
    for seed in range(2):  # The cache keeps the masks of one that comes twice.
        compiled = constrain.compile(MAKERS[name](), vocabulary)
        walk(compiled, seed)
        compiled.matcher(max_tokens=200).fill_bitmask(np.zeros(vocabulary.bitmask_words, np.int32))
    references = [weakref.ref(each) for each in (vocabulary, dfa_of(compiled), dfa_of(compiled).trie)]
    del vocabulary, compiled
    collect()
    assert [reference() for reference in references] == [None] * 3
    assert instances() == before


@pytest.mark.parametrize("name", ["embedding", "blocks"])
def test_what_validation_has_parsed_is_freed(name):
    collect()
    before = instances()
    assert not constrain.validate("(1 + 22", MAKERS[name]())
    collect()
    assert instances() == before


def test_the_masks_of_a_program_give_the_collector_little_to_walk(smollm2_vocabulary):
    compiled = constrain.compile(constrain.bundled("python"), smollm2_vocabulary)
    matcher, row = compiled.matcher(), np.zeros(smollm2_vocabulary.bitmask_words, np.int32)
    collect()
    objects, entries = len(gc.get_objects()), dfa_of(compiled).workspace.entries
    for token in smollm2_vocabulary.trie.tokenize(Path(bisect.__file__).read_bytes()):
        matcher.fill_bitmask(row)
        assert matcher.advance(token)
    collect()
    assert len(gc.get_objects()) - objects < (dfa_of(compiled).workspace.entries - entries) / 4
