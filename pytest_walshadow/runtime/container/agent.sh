# What the container's shell can do for the runtime. POSIX sh, for dash, busybox and bash alike.
# Starting a program costs far more than a built-in, so the frequent calls start none.

newline='
'

prepare() { # ROOT DISK_ROOT
    export LC_ALL=C
    umask 077
    mkdir -p "$1/.jobs" "$1/.staging" "$2/.staging" && cd "$1"
}

make_dir() { # DIRECTORY
    [ -d "$1" ] || mkdir -p -- "$1"
}

remove() { # PATH
    [ ! -e "$1" ] && [ ! -L "$1" ] || rm -rf -- "$1" || { chmod -R u+rwX -- "$1" && rm -rf -- "$1"; }
}

in_background() { # COMMAND...
    ("$@" >/dev/null 2>&1 3>&- &)
}

is_roomy() { # PATH; whether its file system has a gigabyte free
    [ $(($(stat -f -c '%a * %S / 1073741824' -- "$1"))) -ge 1 ]
}

# Copies skip holes, which are most of a WAL segment. Only GNU's cp can make them.
sparse_copy() { # FROM TO
    cp -Rp --sparse=always -- "$1" "$2" || { remove "$2" && cp -Rp -- "$1" "$2"; }
}

is_held() { # DIRECTORY; whether a process works in it, or has something in it open or mapped
    { ls -l /proc/[0-9]*/cwd /proc/[0-9]*/fd/; cat /proc/[0-9]*/maps; } 2>/dev/null | grep -qF "$1"
}

# One line for each entry of the working directory: two words that describe it, then its name.
# No time is trusted. WAL, and whatever is unusual, gets TAG, and so never matches another listing.
describe() { # TAG
    find . -name "*$newline*" -printf 'odd odd .\n' -o -type d -printf 'directory %m %p\n' \
        -o -type f -perm 600 -links 1 ! -path './pg_wal/*' -exec cksum {} + \
        -o -printf "$1 $1 %p\n"
}

# Needs GNU's utilities. If it fails, for that or any other reason, a new copy is made.
restore() ( # ORIGINAL WORK; makes WORK/copy, which a test has used, equal to ORIGINAL again
    ! is_held "$2/copy" && cd "$1" || exit
    [ -e "$1.list" ] || { describe original >"$2/list" && mv "$2/list" "$1.list"; } || exit
    cd "$2/copy" && describe used >../list || exit
    grep -vFxf ../list "$1.list" >../missing
    [ $? -le 1 ] && ! grep -q ^directory ../missing || exit
    grep -vFxf "$1.list" ../list >../stale
    [ $? -le 1 ] && cut -d ' ' -f 3- ../stale | xargs -r -d '\n' rm -rf -- || exit
    cd "$1" && cut -d ' ' -f 3- "$2/missing" |
        xargs -r -d '\n' cp -p --sparse=always --parents -t "$2/copy" --
)

make_spare() { # ORIGINAL SPARE REUSE; SPARE.new lasts until this ends, and SPARE appears whole
    copy=$2.new/copy
    $3 && restore "$1" "$2.new" || { remove "$copy" && sparse_copy "$1" "$copy"; } && mv "$copy" "$2"
    remove "$2.new"
}

recycle() { # USED ORIGINAL SPARE REUSE
    [ -d "$1" ] && [ ! -L "$1" ] && is_roomy "$1" && mkdir "$3.new" || return
    mv -- "$1" "$3.new/copy"
    in_background make_spare "$2" "$3" "$4"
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

# Print the program's pid. A subshell stays to announce its end on descriptor 3.
start_job() { # JOB DIRECTORY STDIN STDOUT STDERR PROGRAM [ARGUMENT...]
    job=$1 directory=$2 in=$3 out=$4 err=$5
    shift 5
    true >>"$out" && (cd "$directory") || return
    printf %s "$(
        {
            (trap - INT QUIT && cd "$directory" && HOME=$directory exec "$@") \
                <"$in" >>"$out" 2>>"$err" 3>&- &
            echo $!
            exec >/dev/null 2>&1
            wait $!
            echo "ended $job $?" >&3
        } &
    )"
}

# Print each live process's stat line and working directory.
processes() (
    for path in /proc/[0-9]*; do
        if read -r stat <"$path/stat" && cd -P "$path/cwd"; then printf '%s\0%s\0' "$stat" "$PWD"; fi
    done 2>/dev/null
)

# When the input ends, the container must stay, with nothing in it but what works in a kept directory.
keep() { # DIRECTORY
    true >"$1/KEPT" && cd "$1" && trap linger EXIT
}

linger() {
    exec >/dev/null 2>&1
    for path in /proc/[0-9]*; do
        [ -e "$path/cwd/KEPT" ] || [ -e "$path/cwd/../KEPT" ] || kill -s KILL "${path##*/}"
    done
    while sleep 86400; do :; done
}
