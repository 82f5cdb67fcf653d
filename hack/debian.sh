# Sourced by the scripts that take a program from Debian. It needs no root, and starts no service, since a package's
# files are only unpacked and its own scripts never run.

# from_debian PROGRAM PACKAGE... prints the path of PROGRAM in the user's cache. On first use it unpacks the packages,
# and those of their dependencies that the machine lacks, in FOLDER/root. It then calls the script's own
# `finish_install FOLDER`, which has to make FOLDER/PROGRAM.
from_debian() {
	local home=${XDG_CACHE_HOME:-$HOME/.cache}/vmdrain/tools/$1
	[[ -x $home/$1 ]] || install_from_debian "$home" "$@" >&2
	echo "$home/$1"
}

# Each attempt has a folder of its own and is published by a link, as in hack/tool.
install_from_debian() {
	local home=$1 program=$2 apt package
	shift 2
	if ! command -v apt-get >/dev/null; then
		echo "hack/$program: install $program, and put it on the PATH"
		exit 1
	fi
	echo "Unpacking $program in $home"
	mkdir -p "$home"
	attempt=$(mktemp -d "$home/install.XXXXXX")
	trap 'rm -rf "$attempt"' EXIT

	mkdir -p "$attempt"/{lists,cache/archives}/partial
	apt=(apt-get -qq -o Dir::State::Lists="$attempt/lists" -o Dir::Cache="$attempt/cache" -o Debug::NoLocking=1
		-o APT::Sandbox::User="$(id -un)")
	"${apt[@]}" update
	"${apt[@]}" install --yes --download-only --no-install-recommends "$@"
	for package in "$attempt"/cache/archives/*.deb; do
		dpkg-deb --extract "$package" "$attempt/root"
	done
	rm -rf "$attempt"/{lists,cache}

	finish_install "$attempt"
	ln -sf "$attempt/$program" "$home/$program"
	trap - EXIT
}
