# What the container's shell can do for the runtime. POSIX sh, for dash, busybox and bash alike.
# Starting a program costs far more than a built-in, so the frequent calls start none.

newline='
'
root= disk_root=

prepare() { # ROOT DISK_ROOT MARK
    root=$1 disk_root=$2
    export LC_ALL=C WALSHADOW_RUN="$3"
    umask 077
    mkdir -p "$1/.jobs" "$1/.staging" "$2/.staging" && cd "$1"
}

make_dir() { # DIRECTORY
    [ -d "$1" ] || mkdir -p -- "$1"
}

remove() { # PATH
    [ ! -e "$1" ] && [ ! -L "$1" ] || rm -rf -- "$1" || { chmod -R u+rwX -- "$1" && rm -rf -- "$1"; }
}

is_roomy() { # PATH; whether its file system has a gigabyte free
    [ $(($(stat -f -c '%a * %S / 1073741824' -- "$1"))) -ge 1 ]
}

# Copies skip holes, which are most of a WAL segment. Only GNU's cp can make them.
sparse_copy() { # FROM TO
    cp -Rp --sparse=always -- "$1" "$2" || { remove "$2" && cp -Rp -- "$1" "$2"; }
}

is_copying() { # TEMPLATE
    [ -e "$1.making" ]
}

take_next() { # TEMPLATE TARGET; moves the copy that was made ahead, if any, and begins another
    [ -d "$1.next" ] && mv -- "$1.next" "$2"
    status=$?
    if is_roomy "$1" && mkdir "$1.making"; then
        ({
            sparse_copy "$1" "$1.making/copy" && mv -- "$1.making/copy" "$1.next"
            remove "$1.making"
        } >/dev/null 2>&1 3>&- &)
    fi
    return $status
}

# A container has its own System V segments and its own /dev/shm, so all that is there is ours.
free_shared_memory() {
    headers= others= is_any_running=false
    while read -r _ segment _ size creator _ users _; do
        case $users in
        0) [ -e "/proc/$creator/cwd" ] ||
            if [ "$size" -le 64 ]; then headers="$headers $segment"; else others="$others $segment"; fi ;;
        [1-9]*) is_any_running=true ;;
        esac
    done </proc/sysvipc/shm
    $is_any_running && others= # a running server's dynamic segment may have no user for a time
    [ -n "$headers$others" ] || return 0
    for segment in $headers $others; do
        ipcrm -m "$segment" || /usr/bin/perl -e 'shmctl shift, 0, 0' "$segment"
    done
    # A POSIX segment is in use if it is open, mapped, or listed in a control segment that is.
    set -- /dev/shm/PostgreSQL.*
    held=$({ ls -l /proc/[0-9]*/fd/; cat /proc/[0-9]*/maps; } |
        sed -n 's|.* /dev/shm/PostgreSQL\.\([0-9]*\)$|\1|p' | sort -u)
    used=$held
    for handle in $held; do
        file=/dev/shm/PostgreSQL.$handle
        case $(od -An -N4 -tx4 "$file") in *9a503d32) used="$used $(od -An -tu4 "$file")" ;; esac
    done
    used=$(printf ' %s ' $used)
    for file; do
        case $used in *" ${file##*.} "*) ;; *) rm -f -- "$file" ;; esac
    done
}

read_file() { # FILE OFFSET [LIMIT]; status 3 if there is none
    [ -e "$1" ] || return 3
    [ -s "$1" ] || return 0
    if [ $# = 3 ] && [ -f "$1" ] && [ -r "$1" ]; then
        tail -c "+$(($2 + 1))" -- "$1" 2>/dev/null | head -c "$3"
    else
        tail -c "+$(($2 + 1))" -- "$1" && return
        [ -e "$1" ] || return 3
        return 1
    fi
}

file_size() { # FILE
    [ -e "$1" ] && if [ -s "$1" ]; then stat -L -c %s -- "$1"; else echo 0; fi
}

peek_file() { # FILE; status 3 if there is none
    text=
    { while IFS= read -r line; do text=$text$line$newline; done; } 2>/dev/null <"$1" || return 3
    printf %s "$text$line"
}

list_dir() { # DIRECTORY
    for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        if [ -e "$path" ] || [ -L "$path" ]; then printf '%s\0' "${path##*/}"; fi
    done
}

# Print the program's pid and start time. A subshell stays to announce its end on descriptor 3.
start_job() { # JOB DIRECTORY STDIN STDOUT STDERR PROGRAM [ARGUMENT...]
    job=$1 directory=$2 in=$3 out=$4 err=$5
    shift 5
    true >>"$out" && (cd "$directory") || return
    printf %s "$(
        {
            (trap - INT QUIT && cd "$directory" && HOME=$directory exec "$@") \
                <"$in" >>"$out" 2>>"$err" 3>&- &
            find_start $!
            echo "$! $start"
            exec >/dev/null 2>&1
            wait $!
            echo "ended $job $?" >&3
        } &
    )"
}

# Sets `start`, which tells a process from a later one with its id, and `parent` and `name`.
find_start() { # PID
    start=ended
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return
    name=${stat#*(} && name=${name%)*}
    set -- ${stat##*) }
    [ "$1" != Z ] && parent=$2 start=${20}
}

is_running() { # PID START
    find_start "$1" && [ "$start" = "$2" ]
}

signal() { # NAME PID START
    is_running "$2" "$3" && kill -s "$1" "$2"
}

# Print five fields for each live process: its id, start time, parent, name and working directory.
processes() (
    for path in /proc/[0-9]*; do
        if find_start "${path##*/}" && enter "$path"; then
            printf '%s\0' "${path##*/}" "$start" "$parent" "$name" "$PWD"
        fi
    done 2>/dev/null
)

# Fails for another container's directory, whose name would mean a different one here.
enter() { # /proc/PID
    [ "$1/root$root" -ef "$root" ] && cd -P "$1/cwd"
}

is_ours() { # PID START; whether it is a server in our directories, or has inherited our mark
    is_running "$1" "$2" && enter "/proc/$1" || return
    case $name:$PWD in postgres:"$root"/* | postgres:"$disk_root"/*) return 0 ;; esac
    tr '\0' '\n' <"/proc/$1/environ" | grep -qxF "WALSHADOW_RUN=$WALSHADOW_RUN"
}

# When the input ends, the container must stay, with nothing of ours but what is kept.
keep() { # DIRECTORY
    true >"$1/KEPT" && cd "$1" && trap linger EXIT
}

linger() {
    exec >/dev/null 2>&1
    for path in /proc/[0-9]*; do
        pid=${path##*/}
        [ -n "$root" ] && [ ! -e "$path/cwd/KEPT" ] && [ ! -e "$path/cwd/../KEPT" ] &&
            find_start "$pid" && (is_ours "$pid" "$start") && signal KILL "$pid" "$start"
    done
    while sleep 86400; do :; done
}
