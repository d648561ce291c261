"""The ledger of many machines: a Valkey server, with one call of one script for each step.

Its keys start with `pipe:quota:`:

    version              the format's
    count:PERIOD:NAME    a hash of `calls` and `money`, and of `calls:CALLER` and `money:CALLER`
    stated               a hash from `PER:NAME` to the last limits stated, as `MONEY CALLS`
    receipt:SLOT         JSON: the last claim made with that slot
    leases               a sorted set of slots, by when their leases end
"""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pipe_lang.core.policy.keys.quota import Quota
from pipe_lang.core.quotas.store import (
    KEPT_DAYS,
    NAME_LENGTHS,
    RECEIPT_SECONDS,
    TIMEOUT_SECONDS,
    UNITS_PER_DOLLAR,
    VERSION,
    Claim,
    Row,
    Shortfall,
    StoreError,
    Ticket,
    Use,
    other_version,
    units_allowed,
)

if TYPE_CHECKING:
    from pipe_lang.core.environment import Environment
    from pipe_lang.core.quotas.address import ValkeyAddress

PREFIX = "pipe:quota:"
_MAX_IDLE_CONNECTIONS = 32


def _lua_table(values: dict[str, int]) -> str:
    return "{" + ", ".join(f"{name} = {value}" for name, value in values.items()) + "}"


# With the first line, a server that is full or read-only refuses the script before it writes.
# It does what `_Step` in `sqlite_store` does. Numbers are stored as text, which JSON cannot round.
SCRIPT = (
    f"""#!lua
local prefix, version, receipt_seconds = '{PREFIX}', '{VERSION}', {RECEIPT_SECONDS}
local lengths, kept_days = {_lua_table(NAME_LENGTHS)}, {_lua_table(KEPT_DAYS)}
"""
    + """
local call, leases = redis.call, prefix .. 'leases'
local found = call('GET', prefix .. 'version')
if found and found ~= version then return redis.error_reply('VERSION ' .. found) end
local now = tonumber(call('TIME')[1])

local function text(number) return number == 0 and '0' or string.format('%.0f', number) end

-- Lua has no calendar here. This counts in eras of 400 years, whose years begin in March.
local function hour_at(seconds)
  local floor = math.floor
  local days = floor(seconds / 86400) + 719468
  local era, day = floor(days / 146097), days % 146097
  local year = floor((day - floor(day / 1460) + floor(day / 36524) - floor(day / 146096)) / 365)
  day = day - (365 * year + floor(year / 4) - floor(year / 100))
  local month = floor((5 * day + 2) / 153)
  return string.format('%04d-%02d-%02dT%02d', era * 400 + year + floor(month / 10),
    (month + 2) % 12 + 1, day - floor((153 * month + 2) / 5) + 1, floor(seconds / 3600) % 24)
end
local hour = hour_at(now)

local function count_key(name, per, at)
  return prefix .. 'count:' .. at:sub(1, lengths[per]) .. ':' .. name
end

local function receipt_of(slot)
  local stored = call('GET', prefix .. 'receipt:' .. slot)
  return stored and cjson.decode(stored)
end

local function keep(slot, receipt)
  call('SET', prefix .. 'receipt:' .. slot, cjson.encode(receipt), 'EX', receipt_seconds)
end

local function add(receipt, field, amount)
  if amount == 0 then return end
  for _, name in ipairs(receipt.names) do
    for per, days in pairs(kept_days) do
      local key = count_key(name, per, receipt.hour)
      if call('HINCRBY', key, field, text(amount)) == amount then
        call('EXPIRE', key, days * 86400)
      end
      call('HINCRBY', key, field .. ':' .. receipt.caller, text(amount))
    end
  end
end

-- The key, the caller and the money of each count that a live lease has added to.
local function leased()
  local parts = {}
  for _, slot in ipairs(call('ZRANGEBYSCORE', leases, '(' .. text(now), '+inf')) do
    local receipt = receipt_of(slot) or {names = {}}
    for _, name in ipairs(receipt.names) do
      for per in pairs(lengths) do
        parts[#parts + 1] = {count_key(name, per, receipt.hour), receipt.caller, receipt.money}
      end
    end
  end
  return parts
end

local reserved_by_key
local function reserved(key)
  if not reserved_by_key then
    reserved_by_key = {}
    for _, part in ipairs(leased()) do
      reserved_by_key[part[1]] = (reserved_by_key[part[1]] or 0) + tonumber(part[3])
    end
  end
  return reserved_by_key[key] or 0
end

local function with_use(quota)
  local name, per, budget, most_calls = unpack(quota)
  local key = count_key(name, per, hour)
  local use = call('HMGET', key, 'calls', 'money')
  return {name = name, per = per, budget = tonumber(budget), most_calls = tonumber(most_calls),
    key = key, calls = tonumber(use[1] or 0), money = tonumber(use[2] or 0)}
end

local steps = {leased = leased}

-- Gives the money charged, or the number of the quota that is short, its use, and 1 to wait.
function steps.take(slot, serial, quotas, caller, calls, least, money, seconds)
  local last = receipt_of(slot)
  if last and tonumber(last.serial) >= tonumber(serial) then return tonumber(last.money) end
  calls, money, seconds = tonumber(calls), tonumber(money), tonumber(seconds)
  least = math.max(1, tonumber(least))
  local tight = {}
  for number, stated in ipairs(quotas) do
    local quota = with_use(stated)
    quotas[number] = quota
    if calls > 0 and quota.most_calls > 0 and quota.calls + calls > quota.most_calls then
      return {number, quota.calls, 0}
    end
    -- The leases matter only near the end of a budget.
    if seconds > 0 and quota.budget > 0 and quota.money + math.max(money, least) > quota.budget then
      local spent = quota.money - reserved(quota.key)
      if quota.budget - spent < least then return {number, spent, 0} end
      money = math.min(money, quota.budget - spent)
      tight[#tight + 1] = number
    end
  end
  for _, number in ipairs(tight) do
    local quota = quotas[number]
    if quota.money + money > quota.budget then
      return {number, quota.money - reserved(quota.key), 1}
    end
  end
  if not found then call('SET', prefix .. 'version', version) end
  local names, is_named = {}, {}
  for _, quota in ipairs(quotas) do
    local field = quota.per .. ':' .. quota.name
    local limits = text(quota.budget) .. ' ' .. text(quota.most_calls)
    if call('HGET', prefix .. 'stated', field) ~= limits then
      call('HSET', prefix .. 'stated', field, limits)
    end
    if not is_named[quota.name] then names[#names + 1], is_named[quota.name] = quota.name, true end
  end
  local receipt = {serial = serial, names = names, hour = hour, caller = caller,
    calls = text(calls), money = text(money)}
  add(receipt, 'calls', calls)
  add(receipt, 'money', money)
  keep(slot, receipt)
  if seconds > 0 then
    call('ZREMRANGEBYSCORE', leases, '-inf', now)
    call('ZADD', leases, now + seconds, slot)
  end
  return money
end

function steps.settle(slot, serial, money)
  local last = receipt_of(slot)
  if last and tonumber(last.serial) > tonumber(serial) then return end
  if last and last.serial == serial then
    add(last, 'calls', -tonumber(last.calls))
    add(last, 'money', tonumber(money) - tonumber(last.money))
  end
  keep(slot, {serial = serial, names = {}, calls = '0', money = '0'})
  call('ZREM', leases, slot)
end

function steps.renew(tickets, seconds)
  for _, ticket in ipairs(tickets) do
    local slot, serial = unpack(ticket)
    local receipt = receipt_of(slot)
    if receipt and receipt.serial == serial and #receipt.names > 0 then
      keep(slot, receipt)
      call('ZADD', leases, now + tonumber(seconds), slot)
    end
  end
end

function steps.used(quotas)
  for number, stated in ipairs(quotas) do
    local quota = with_use(stated)
    quotas[number] = {quota.calls, quota.money, reserved(quota.key)}
  end
  return quotas
end

return steps[ARGV[1]](unpack(cjson.decode(ARGV[2])))
"""
)


class ValkeyStore:
    def __init__(self, address: ValkeyAddress, environment: Environment) -> None:
        self._address = address
        self._environment = environment
        self._digest = hashlib.sha1(SCRIPT.encode(), usedforsecurity=False).hexdigest()
        self._idle: list[Any] = []

    def take(self, ticket: Ticket, claim: Claim) -> int | Shortfall:
        amounts = (claim.calls, claim.least, claim.most, claim.lease_seconds)
        stated = _stated(claim.quotas)
        taken = self._step("take", *map(str, ticket), stated, claim.caller, *map(str, amounts))
        if isinstance(taken, int):
            return taken
        number, used, is_tied_up = taken
        return Shortfall(claim.quotas[number - 1], used, bool(is_tied_up))

    def settle(self, ticket: Ticket, money: int) -> None:
        self._step("settle", *map(str, ticket), str(money))

    def renew(self, tickets: Sequence[Ticket], seconds: int) -> None:
        self._step("renew", [list(map(str, ticket)) for ticket in tickets], str(seconds))

    def used(self, quotas: Sequence[Quota]) -> list[Use]:
        return [Use(*each) for each in self._step("used", _stated(quotas))]

    def rows(self) -> list[Row]:
        """In many small steps, so that a long history holds up no call."""
        reserved, stated, rows = Counter[tuple[str, str]](), {}, []
        for key, caller, money in self._step("leased"):
            reserved[key, caller] += int(money)
        for field, limits in self._hash(f"{PREFIX}stated").items():
            (per, name), (money, calls) = field.split(":", 1), map(int, limits.split())
            stated[name, NAME_LENGTHS[per]] = Quota(name, per, money / UNITS_PER_DOLLAR, calls)
        for key in self._keys(f"{PREFIX}count:*"):
            period, name = key.removeprefix(f"{PREFIX}count:").split(":", 1)
            if quota := stated.get((name, len(period))):
                counts = self._hash(key)
                for caller in {field.split(":", 1)[1] for field in counts if ":" in field}:
                    calls, money = (int(counts.get(f"{f}:{caller}", 0)) for f in ("calls", "money"))
                    use = Use(calls, money, min(money, reserved[key, caller]))
                    rows.append(Row(quota, period, caller, use))
        return rows

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().disconnect()

    def _hash(self, key: str) -> dict[str, str]:
        flat = self._command("HGETALL", key)
        return dict(zip(flat[::2], flat[1::2], strict=True))

    def _keys(self, pattern: str) -> set[str]:
        cursor, keys = "0", set[str]()
        while True:
            cursor, found = self._command("SCAN", cursor, "MATCH", pattern, "COUNT", 1000)
            keys.update(found)
            if cursor == "0":
                return keys

    def _step(self, name: str, *arguments: object) -> Any:
        return self._command("EVALSHA", self._digest, 0, name, json.dumps(arguments))

    def _command(self, *words: object) -> Any:
        try:
            from valkey import exceptions
        except ImportError:
            cure = "install Pipe with its extra for teams: pip install 'pipe-lang[team]'"
            raise StoreError("the valkey package is missing", cure) from None
        was_sent = False
        try:
            with suppress(IndexError, exceptions.ConnectionError, exceptions.NoScriptError):
                connection = self._idle.pop()
                was_sent = True
                return self._exchange(connection, words)
            # The server may have restarted since the last use. Every step is safe to repeat.
            connection = self._connect()
            was_sent = True
            return self._exchange(connection, words)
        except (exceptions.ValkeyError, OSError) as error:
            why, cure = str(error).rstrip("."), ""
            if why.startswith("VERSION "):
                raise other_version(why.split()[1]) from None
            if isinstance(error, exceptions.AuthenticationError):
                why, cure = "it refuses the login", "check the user and password in its URL"
            elif isinstance(error, exceptions.TimeoutError):
                why = f"it gave no answer within {TIMEOUT_SECONDS:g} s"
            elif "CERTIFICATE_VERIFY_FAILED" in why:
                cure = "use a name that its certificate has, and name its CA in SSL_CERT_FILE"
            raise StoreError(why, cure, may_have_run=was_sent) from None

    def _exchange(self, connection: Any, words: tuple[object, ...]) -> Any:
        try:
            connection.send_command(*words)
            reply = connection.read_response()
        except BaseException:
            connection.disconnect()
            raise
        if len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.disconnect()
        return reply

    def _connect(self) -> Any:
        """It ends with an exchange, so a step is sent only to a server that answers."""
        from valkey.connection import Connection, SSLConnection

        address, variables = self._address, self._environment.of_host
        options: dict[str, Any] = {
            "host": address.host,
            "port": address.port,
            "db": address.database,
            "username": address.user or None,
            "password": address.password or None,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "decode_responses": True,
            "encoding_errors": "replace",
            "lib_name": None,
            "lib_version": None,
        }
        if address.uses_tls:
            cwd, authorities = self._environment.cwd, variables.get("SSL_CERT_FILE")
            options |= {
                "ssl_cert_reqs": "required",
                "ssl_check_hostname": True,
                "ssl_ca_certs": os.path.join(cwd, authorities) if authorities else None,
                "ssl_ca_path": variables.get("SSL_CERT_DIR") or None,
            }
        connection: Any = (SSLConnection if address.uses_tls else Connection)(**options)
        try:
            connection.send_command("SCRIPT", "LOAD", SCRIPT)
            connection.read_response()
        except BaseException:
            connection.disconnect()
            raise
        return connection


def _stated(quotas: Sequence[Quota]) -> list[list[str]]:
    return [[q.name, q.per, str(units_allowed(q)), str(q.max_tool_calls)] for q in quotas]
