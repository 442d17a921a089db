# What the container's shell can do for the back end. POSIX sh, for dash, busybox and bash alike.
# Starting a program costs far more than a built-in, so the frequent calls start none.

newline='
'

prepare() { # ROOT HBA_FILE HBA_TEXT
    export LC_ALL=C
    umask 077
    mkdir -p "$1/.jobs" "$1/.staging" && cd "$1" && printf %s "$3" >"$2"
}

make_dir() { # FOLDER
    [ -d "$1" ] || mkdir -p -- "$1"
}

remove() { # PATH
    [ ! -e "$1" ] && [ ! -L "$1" ] || rm -rf -- "$1" || { chmod -R u+rwX -- "$1" && rm -rf -- "$1"; }
}

is_occupied() { # FOLDER; whether a process works in it
    for path in /proc/[0-9]*; do
        [ ! "$path/cwd" -ef "$1" ] || return 0
    done
    return 1
}

read_file() { # FILE OFFSET; status 3 if there is none
    [ -e "$1" ] || return 3
    [ ! -s "$1" ] || tail -c "+$(($2 + 1))" -- "$1" && return
    [ -e "$1" ] || return 3
    return 1
}

peek_file() { # FILE; status 3 if there is none
    text=
    { while IFS= read -r line; do text=$text$line$newline; done; } 2>/dev/null <"$1" || return 3
    printf %s "$text$line"
}

# These three only save time. They need GNU's utilities, and fail harmlessly with others.

punch_holes() { # FOLDER; later copies skip the holes, which are most of a WAL segment
    cp -R --sparse=always "$1" "$1.new" && rm -rf "$1" && mv "$1.new" "$1" || remove "$1.new"
}

list_tree() { # FOLDER
    find "$1" -type d -printf 'd %m %P\0' -o -printf '%y %m,%n,%s,%T@ %P\0'
}

copy_files() ( # FROM TO NAME...
    cd "$1" && shift && cp -p --parents --target-directory "$@"
)

list_dir() { # FOLDER
    for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        if [ -e "$path" ] || [ -L "$path" ]; then printf '%s\0' "${path##*/}"; fi
    done
}

# Print the program's pid. A subshell stays to announce its end on descriptor 3.
start_job() { # JOB FOLDER STDOUT STDERR PROGRAM [ARGUMENT...]
    job=$1 folder=$2 out=$3 err=$4
    shift 4
    true >>"$out" && (cd "$folder") || return
    printf %s "$(
        {
            (trap - INT QUIT && cd "$folder" && HOME=$folder exec "$@") >>"$out" 2>>"$err" 3>&- &
            echo $!
            exec >/dev/null 2>&1
            wait $!
            echo "ended $job $?" >&3
        } &
    )"
}

# Print each live process's stat line and working folder.
processes() (
    for path in /proc/[0-9]*; do
        if read -r stat <"$path/stat" && cd -P "$path/cwd"; then printf '%s\0%s\0' "$stat" "$PWD"; fi
    done 2>/dev/null
)

# When the input ends, the container must stay, with nothing in it but what works in a kept folder.
keep() { # FOLDER
    true >"$1/KEPT" && cd "$1" && trap linger EXIT
}

linger() {
    exec >/dev/null 2>&1
    for path in /proc/[0-9]*; do
        [ -e "$path/cwd/KEPT" ] || [ -e "$path/cwd/../KEPT" ] || kill -s KILL "${path##*/}"
    done
    while sleep 86400; do :; done
}
