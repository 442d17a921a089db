# The end of a link inside a container: it hands each connection to a node's socket over to the
# relay, which runs on the host. A container cannot dial the host's loopback, so the relay dials a
# published port ahead of time, proves itself with a token, and waits for one byte.
use strict;
use warnings;
use IO::Select;
use IO::Socket::INET;
use IO::Socket::UNIX;

my ($path, $port) = @ARGV;
my $token = $ENV{TOKEN};
@SIG{qw(CHLD PIPE)} = qw(IGNORE IGNORE);

my $outside = IO::Socket::INET->new(LocalPort => $port, Listen => 8, ReuseAddr => 1)
  or die "cannot listen on port $port: $!\n";
unlink $path;
my $inside = IO::Socket::UNIX->new(Local => $path, Listen => Socket::SOMAXCONN())
  or die "cannot listen on $path: $!\n";

while (1) {
    my $relay = $outside->accept or next;
    my $proof = '';
    sysread $relay, $proof, length $token if IO::Select->new($relay)->can_read(1);
    next if $proof ne $token;
    setsockopt $relay, Socket::IPPROTO_TCP(), Socket::TCP_NODELAY(), 1;
    my $node = $inside->accept or next;
    print $relay '!';
    copy($node, $relay, 1);
    copy($relay, $node, 2);
}

# In a process of its own. At the end of the input, shut down writing (1) or both directions (2).
sub copy {
    my ($from, $to, $shutdown) = @_;
    return if fork // die "cannot fork: $!\n";
    close $_ for $outside, $inside;
    while (sysread $from, my $chunk, 262144) { print $to $chunk or last }
    shutdown $to, $shutdown;
    exit;
}
