"""Entry point of an installed kit. Under sudo, it runs as the service user on its data."""

import ctypes
import os
import pwd
import sys
from contextlib import suppress

from shiftwatch.cli.main import main

SERVICE_USER = "shiftwatch"
SERVICE_ENVIRONMENT = {
    "SHIFTWATCH_DATA": "/var/lib/shiftwatch",
    "SHIFTWATCH_CONFIG": "/etc/shiftwatch/config.yaml",
}
SERVER_COMMANDS = ("run", "serve", "demo")
SERVICE_DATA_COMMANDS = (
    "events",
    "status",
    "users",
    "tokens",
    "alerts",
    "check",
    "backup",
    "doctor",
    "cameras",
)

# From linux/prctl.h, linux/securebits.h and linux/capability.h.
_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP = 28, 1 << 2
_CAPABILITY_VERSION_3, _CAP_DAC_OVERRIDE = 0x20080522, 1 << 1


def switch_user(user: pwd.struct_passwd, keep_dac_override: bool) -> None:
    """Drop root privileges, so that new files belong to `user`.

    `keep_dac_override` keeps CAP_DAC_OVERRIDE, so an administrator can pass a video or backup
    in a private directory. Child processes load code from the data directory, and never
    inherit the capability.
    """
    libc = ctypes.CDLL(None, use_errno=True)

    def check_result(result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    check_result(libc.prctl(_PR_SET_SECUREBITS, ctypes.c_ulong(_SECBIT_NO_SETUID_FIXUP)))
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    capabilities = _CAP_DAC_OVERRIDE if keep_dac_override else 0
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3)
    capability_sets = (ctypes.c_uint32 * 6)(capabilities, capabilities)
    check_result(libc.capset(header, capability_sets))
    os.environ["HOME"] = user.pw_dir


def act_as_service(user: pwd.struct_passwd, arguments: list[str]) -> None:
    command = arguments[0] if arguments else ""
    if os.geteuid() == 0:  # `check` must run with exactly the service's permissions
        switch_user(
            user, keep_dac_override=command not in SERVER_COMMANDS and arguments != ["check"]
        )
    if os.geteuid() == user.pw_uid:
        for name, path in SERVICE_ENVIRONMENT.items():
            os.environ.setdefault(name, path)
    elif command in SERVICE_DATA_COMMANDS and not (
        "SHIFTWATCH_DATA" in os.environ
        or any(argument.startswith("--data") for argument in arguments)
    ):
        if command in (
            "users",
            "tokens",
        ):  # they would be stored where the service does not read them
            print(
                "Error: use sudo for the service, or give a directory with --data", file=sys.stderr
            )
            sys.exit(2)
        print("This is your own data directory. For the service's, use sudo.", file=sys.stderr)


if __name__ == "__main__":
    with suppress(KeyError):  # the service user does not exist before installation
        act_as_service(pwd.getpwnam(SERVICE_USER), sys.argv[1:])
    main()
