# For scripts that boot a guest. They set `work`, a folder under target/, and `root`, which becomes its file system.
#
# Needs Debian's qemu-system-x86, busybox-static, cpio and binutils, and no root. Debian's cloud kernel is
# downloaded once, and unpacked in `kernel`.

need() {
    for tool; do
        command -v "$tool" >/dev/null || { echo "error: $tool is missing: see the head of $0" >&2; exit 1; }
    done
}
need qemu-system-x86_64 busybox cpio strip

. tests/harness/built.sh
kernel=$(dirname "$(dirname "$offerd")")/kernel
if [ ! -d "$kernel" ]; then
    package=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
    mkdir -p "$kernel.new"
    (cd "$kernel.new" && apt-get download "$package" && dpkg-deb -x ./*.deb . && rm ./*.deb)
    mv "$kernel.new" "$kernel"
fi

# Copies the libraries of these programs.
add_libraries() {
    for library in $(ldd "$@" | grep -o '\s/[^ ]*' | sort -u); do
        install -D "$library" "$root$library"
    done
}

# Runs $root/init with so many MiB, and writes its console to $work/log and standard output.
boot() {
    chmod -R a+rX "$root"
    (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) > "$work/initramfs"
    timeout 900 qemu-system-x86_64 -accel tcg -smp 2 -m "$1" -nic none -nographic -no-reboot -monitor none \
        -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initramfs" -append 'console=ttyS0 loglevel=0 panic=-1' </dev/null |
        tee "$work/log"
}
