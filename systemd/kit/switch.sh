# shellcheck shell=bash disable=SC2154  # install.sh sets the variables
# Sourced by install.sh. Starts $release_directory, and rolls back if it fails its health check.

# Longer than the 60 s after which the daemon reports a thread as stalled.
observation_s=${SHIFTWATCH_TRIAL_S:-75}
# Exists from the snapshot to the end of the upgrade, so that a rerun resumes an interrupted one.
previous_release_link=$prefix/upgrading-from
# The output of health.py before the upgrade.
expected_components_path=$prefix/worked
snapshot_directory=$data_directory/before-upgrade

list_healthy_components() {
    run_as_service "$current_link/python.sh" "$current_link/health.py" | sort
}

get_main_pid() { systemctl show --property MainPID --value shiftwatch; }

start_service() { systemctl daemon-reload && systemctl start shiftwatch; }

print_service_log() { journalctl --unit shiftwatch --lines 20 --no-pager >&2 || true; }

# Succeeds if one process stays healthy for $observation_s, and every expected component is
# healthy within twice that time.
observe_service() {
    local pid components missing_components started_s=$SECONDS
    pid=$(get_main_pid)
    while components=$(list_healthy_components) && [ "$(get_main_pid)" = "$pid" ]; do
        missing_components=$(comm -23 "$expected_components_path" - <<<"$components")
        if [ -z "$missing_components" ] && ((SECONDS - started_s >= observation_s)); then
            return 0
        elif ((SECONDS - started_s >= 2 * observation_s)); then
            log_message "Healthy before the upgrade, but not after it: $missing_components"
            return 1
        fi
        sleep 3
    done
    return 1
}

# Clips are immutable, so hard links are sufficient.
create_snapshot() {
    # shellcheck disable=SC2016  # expanded by the inner shell
    run_as_service sh -euc '
        cd "$1" && rm -rf "$2" && mkdir -m 700 "$2"
        for name in events.db events.db-wal; do
            [ ! -e $name ] || cp -p $name "$2"
        done
        [ ! -d clips ] || cp -al clips "$2"' sh "$data_directory" "$snapshot_directory"
}

# restore_snapshot DIRECTORY: first moves the new release's database and clips to DIRECTORY.
restore_snapshot() {
    # shellcheck disable=SC2016
    run_as_service sh -euc '
        cd "$1" && mkdir -m 700 "$3"
        for name in events.db events.db-wal events.db-shm clips; do
            [ ! -e $name ] || mv $name "$3"
        done
        cp -al "$2/." .
        [ ! -d "$3/clips" ] || find "$3/clips" -type f -links +1 -delete' \
        sh "$data_directory" "$snapshot_directory" "$1"
}

remove_upgrade_state() {
    sync
    rm -f "$previous_release_link" "$expected_components_path"
    run_as_service rm -rf "$snapshot_directory"
}

roll_back_upgrade() {
    local previous_release failed_data_directory
    trap '' INT TERM HUP PIPE
    trap - EXIT
    previous_release=$(readlink "$previous_release_link")
    failed_data_directory=$data_directory/failed-upgrade-$(date -u +%Y%m%dT%H%M%SZ)
    systemctl stop shiftwatch
    print_service_log
    restore_snapshot "$failed_data_directory"
    activate_release "$previous_release"
    remove_upgrade_state
    [ "$release_directory" = "$previous_release" ] || rm -rf "$release_directory"
    start_service || log_message "The previous release also fails to start. See: journalctl -u shiftwatch"
    log_message "Error: ${release_directory##*/} failed its health check," \
        "so ${previous_release##*/} and its data were restored."
    log_message "The data that the new release wrote is in $failed_data_directory."
    exit 1
}

upgrade_service() {
    if [ ! -L "$previous_release_link" ]; then
        list_healthy_components >"$expected_components_path" || true
        trap start_service EXIT
        systemctl stop shiftwatch
        if ! create_snapshot; then
            remove_upgrade_state
            exit_with_error "cannot copy the database, so nothing was upgraded." \
                "Free some space in $data_directory"
        fi
        sync
        ln -s "$(readlink "$current_link")" "$previous_release_link"
    fi
    trap roll_back_upgrade EXIT
    systemctl stop shiftwatch
    activate_release "$release_directory"
    log_message "Checking the health of ${release_directory##*/} for $observation_s s"
    start_service && observe_service || exit
    trap - EXIT
    remove_upgrade_state
}

is_upgrade() {
    [ -L "$previous_release_link" ] ||
        { [ -e "$current_link" ] && [ "$(readlink "$current_link")" != "$release_directory" ]; }
}

switch_release() {
    if is_upgrade; then
        upgrade_service
        return
    fi
    activate_release "$release_directory"
    if ! { start_service && list_healthy_components >/dev/null; }; then
        print_service_log
        log_message "Error: the service did not start. Fix the error in its log; systemd keeps retrying."
        exit 1
    fi
}
